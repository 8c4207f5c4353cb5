from html.parser import HTMLParser

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from symtrail.report import report
from symtrail.report.survey import survey
from tests.files.logs import play, streamed

NAME = '<script>document.title="run"</script><img src=x>&amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def pictures(self):
        return [attributes["src"] for tag, attributes in self.tags if tag == "img"]


@pytest.fixture
def grid(client):
    return streamed(client, *play("symtrail/Grid-v0", 400, size=5, observation="coordinates"))


def test_the_page_has_the_verdict_and_four_embedded_pictures(grid):
    page = Page(report(grid))
    assert "group of order 8 was confirmed" in page.text
    assert "Evidence: tested by" in page.text
    assert [picture[:22] for picture in page.pictures] == ["data:image/png;base64,"] * 4


def test_classes_hold_cells_equally_far_from_the_goal(grid):
    grid.refresh()
    keys = survey(grid)
    distances = np.abs(keys.rows - 2).sum(axis=1)
    assert (np.diff(keys.classes) >= 0).all()
    assert all(np.ptp(distances[keys.classes == k]) == 0 for k in set(keys.classes))
    assert keys.chi.shape == (96, 96)
    assert (keys.chi.diagonal() == 1).all()


def test_markup_in_a_name_stays_text(embedded):
    page = Page(report(embedded.detector(NAME, Box(0, 1), Discrete(2))))
    assert NAME in page.text
    assert "No steps" in page.text
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
