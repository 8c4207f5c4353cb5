from examples import tabular_q_learning


def test_the_tabular_example_learns_faster_with_partners():
    assert tabular_q_learning.train(share=True) < 20 < tabular_q_learning.train(share=False)
