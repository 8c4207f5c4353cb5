from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Ending(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENDING_UNSPECIFIED: _ClassVar[Ending]
    ENDING_TERMINATED: _ClassVar[Ending]
    ENDING_CONTINUES: _ClassVar[Ending]
ENDING_UNSPECIFIED: Ending
ENDING_TERMINATED: Ending
ENDING_CONTINUES: Ending

class Tensor(_message.Message):
    __slots__ = ("values", "data", "dtype", "shape")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    data: bytes
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[float]] = ..., data: _Optional[bytes] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Space(_message.Message):
    __slots__ = ("discrete", "box", "multi_discrete", "multi_binary", "tuple", "dict")
    class Discrete(_message.Message):
        __slots__ = ("n", "start")
        N_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        n: int
        start: int
        def __init__(self, n: _Optional[int] = ..., start: _Optional[int] = ...) -> None: ...
    class Box(_message.Message):
        __slots__ = ("shape", "dtype", "low", "high")
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        LOW_FIELD_NUMBER: _ClassVar[int]
        HIGH_FIELD_NUMBER: _ClassVar[int]
        shape: _containers.RepeatedScalarFieldContainer[int]
        dtype: str
        low: Tensor
        high: Tensor
        def __init__(self, shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., low: _Optional[_Union[Tensor, _Mapping]] = ..., high: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    class MultiDiscrete(_message.Message):
        __slots__ = ("nvec", "start")
        NVEC_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        nvec: Tensor
        start: Tensor
        def __init__(self, nvec: _Optional[_Union[Tensor, _Mapping]] = ..., start: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    class MultiBinary(_message.Message):
        __slots__ = ("shape",)
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class Tuple(_message.Message):
        __slots__ = ("spaces",)
        SPACES_FIELD_NUMBER: _ClassVar[int]
        spaces: _containers.RepeatedCompositeFieldContainer[Space]
        def __init__(self, spaces: _Optional[_Iterable[_Union[Space, _Mapping]]] = ...) -> None: ...
    class Dict(_message.Message):
        __slots__ = ("spaces",)
        class SpacesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Space
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Space, _Mapping]] = ...) -> None: ...
        SPACES_FIELD_NUMBER: _ClassVar[int]
        spaces: _containers.MessageMap[str, Space]
        def __init__(self, spaces: _Optional[_Mapping[str, Space]] = ...) -> None: ...
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    MULTI_DISCRETE_FIELD_NUMBER: _ClassVar[int]
    MULTI_BINARY_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    DICT_FIELD_NUMBER: _ClassVar[int]
    discrete: Space.Discrete
    box: Space.Box
    multi_discrete: Space.MultiDiscrete
    multi_binary: Space.MultiBinary
    tuple: Space.Tuple
    dict: Space.Dict
    def __init__(self, discrete: _Optional[_Union[Space.Discrete, _Mapping]] = ..., box: _Optional[_Union[Space.Box, _Mapping]] = ..., multi_discrete: _Optional[_Union[Space.MultiDiscrete, _Mapping]] = ..., multi_binary: _Optional[_Union[Space.MultiBinary, _Mapping]] = ..., tuple: _Optional[_Union[Space.Tuple, _Mapping]] = ..., dict: _Optional[_Union[Space.Dict, _Mapping]] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ("rule", "threshold", "min_visits", "min_length", "max_length", "gamma", "reward_quantum", "observation_quantum", "max_keys")
    RULE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    MIN_VISITS_FIELD_NUMBER: _ClassVar[int]
    MIN_LENGTH_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    REWARD_QUANTUM_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_QUANTUM_FIELD_NUMBER: _ClassVar[int]
    MAX_KEYS_FIELD_NUMBER: _ClassVar[int]
    rule: str
    threshold: float
    min_visits: int
    min_length: int
    max_length: int
    gamma: float
    reward_quantum: float
    observation_quantum: _containers.RepeatedScalarFieldContainer[float]
    max_keys: int
    def __init__(self, rule: _Optional[str] = ..., threshold: _Optional[float] = ..., min_visits: _Optional[int] = ..., min_length: _Optional[int] = ..., max_length: _Optional[int] = ..., gamma: _Optional[float] = ..., reward_quantum: _Optional[float] = ..., observation_quantum: _Optional[_Iterable[float]] = ..., max_keys: _Optional[int] = ...) -> None: ...

class Detector(_message.Message):
    __slots__ = ("name", "observation_space", "action_space", "settings", "uid")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    name: str
    observation_space: Space
    action_space: Space
    settings: Settings
    uid: str
    def __init__(self, name: _Optional[str] = ..., observation_space: _Optional[_Union[Space, _Mapping]] = ..., action_space: _Optional[_Union[Space, _Mapping]] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ..., uid: _Optional[str] = ...) -> None: ...

class Episodes(_message.Message):
    __slots__ = ("observations", "actions", "rewards", "potentials", "lengths", "endings", "lookahead", "writer", "sequence", "detector_uid")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    POTENTIALS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    ENDINGS_FIELD_NUMBER: _ClassVar[int]
    LOOKAHEAD_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DETECTOR_UID_FIELD_NUMBER: _ClassVar[int]
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    potentials: Tensor
    lengths: _containers.RepeatedScalarFieldContainer[int]
    endings: _containers.RepeatedScalarFieldContainer[Ending]
    lookahead: int
    writer: str
    sequence: int
    detector_uid: str
    def __init__(self, observations: _Optional[_Union[Tensor, _Mapping]] = ..., actions: _Optional[_Union[Tensor, _Mapping]] = ..., rewards: _Optional[_Union[Tensor, _Mapping]] = ..., potentials: _Optional[_Union[Tensor, _Mapping]] = ..., lengths: _Optional[_Iterable[int]] = ..., endings: _Optional[_Iterable[_Union[Ending, str]]] = ..., lookahead: _Optional[int] = ..., writer: _Optional[str] = ..., sequence: _Optional[int] = ..., detector_uid: _Optional[str] = ...) -> None: ...

class Keys(_message.Message):
    __slots__ = ("observations", "actions")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    observations: Tensor
    actions: Tensor
    def __init__(self, observations: _Optional[_Union[Tensor, _Mapping]] = ..., actions: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Pairs(_message.Message):
    __slots__ = ("keys", "partners", "scores", "rows", "revision")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PARTNERS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    keys: Keys
    partners: Keys
    scores: Tensor
    rows: Tensor
    revision: int
    def __init__(self, keys: _Optional[_Union[Keys, _Mapping]] = ..., partners: _Optional[_Union[Keys, _Mapping]] = ..., scores: _Optional[_Union[Tensor, _Mapping]] = ..., rows: _Optional[_Union[Tensor, _Mapping]] = ..., revision: _Optional[int] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("matrices", "offsets", "permutations", "action_permutations", "evidence", "description")
    MATRICES_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    PERMUTATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTION_PERMUTATIONS_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    matrices: Tensor
    offsets: Tensor
    permutations: Tensor
    action_permutations: Tensor
    evidence: Evidence
    description: str
    def __init__(self, matrices: _Optional[_Union[Tensor, _Mapping]] = ..., offsets: _Optional[_Union[Tensor, _Mapping]] = ..., permutations: _Optional[_Union[Tensor, _Mapping]] = ..., action_permutations: _Optional[_Union[Tensor, _Mapping]] = ..., evidence: _Optional[_Union[Evidence, _Mapping]] = ..., description: _Optional[str] = ...) -> None: ...

class Evidence(_message.Message):
    __slots__ = ("method", "steps", "tested", "mismatch")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TESTED_FIELD_NUMBER: _ClassVar[int]
    MISMATCH_FIELD_NUMBER: _ClassVar[int]
    method: str
    steps: int
    tested: int
    mismatch: float
    def __init__(self, method: _Optional[str] = ..., steps: _Optional[int] = ..., tested: _Optional[int] = ..., mismatch: _Optional[float] = ...) -> None: ...

class OpenDetectorRequest(_message.Message):
    __slots__ = ("name", "observation_space", "action_space", "settings")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    observation_space: Space
    action_space: Space
    settings: Settings
    def __init__(self, name: _Optional[str] = ..., observation_space: _Optional[_Union[Space, _Mapping]] = ..., action_space: _Optional[_Union[Space, _Mapping]] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ...) -> None: ...

class OpenDetectorResponse(_message.Message):
    __slots__ = ("detector",)
    DETECTOR_FIELD_NUMBER: _ClassVar[int]
    detector: Detector
    def __init__(self, detector: _Optional[_Union[Detector, _Mapping]] = ...) -> None: ...

class ConfigureDetectorRequest(_message.Message):
    __slots__ = ("name", "settings")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: Settings
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ...) -> None: ...

class ConfigureDetectorResponse(_message.Message):
    __slots__ = ("detector",)
    DETECTOR_FIELD_NUMBER: _ClassVar[int]
    detector: Detector
    def __init__(self, detector: _Optional[_Union[Detector, _Mapping]] = ...) -> None: ...

class ListDetectorsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListDetectorsResponse(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteDetectorRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteDetectorResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class IngestRequest(_message.Message):
    __slots__ = ("name", "episodes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    episodes: Episodes
    def __init__(self, name: _Optional[str] = ..., episodes: _Optional[_Union[Episodes, _Mapping]] = ...) -> None: ...

class IngestResponse(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: int
    def __init__(self, steps: _Optional[int] = ...) -> None: ...

class IngestStreamRequest(_message.Message):
    __slots__ = ("name", "episodes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    episodes: Episodes
    def __init__(self, name: _Optional[str] = ..., episodes: _Optional[_Union[Episodes, _Mapping]] = ...) -> None: ...

class IngestStreamResponse(_message.Message):
    __slots__ = ("sequence", "steps")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    steps: int
    def __init__(self, sequence: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...

class RefreshRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RefreshResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetSimilarityRequest(_message.Message):
    __slots__ = ("name", "keys", "partners", "plain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PARTNERS_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    keys: Keys
    partners: Keys
    plain: bool
    def __init__(self, name: _Optional[str] = ..., keys: _Optional[_Union[Keys, _Mapping]] = ..., partners: _Optional[_Union[Keys, _Mapping]] = ..., plain: bool = ...) -> None: ...

class GetSimilarityResponse(_message.Message):
    __slots__ = ("chi", "normalized", "visits", "partner_visits")
    CHI_FIELD_NUMBER: _ClassVar[int]
    NORMALIZED_FIELD_NUMBER: _ClassVar[int]
    VISITS_FIELD_NUMBER: _ClassVar[int]
    PARTNER_VISITS_FIELD_NUMBER: _ClassVar[int]
    chi: Tensor
    normalized: Tensor
    visits: Tensor
    partner_visits: Tensor
    def __init__(self, chi: _Optional[_Union[Tensor, _Mapping]] = ..., normalized: _Optional[_Union[Tensor, _Mapping]] = ..., visits: _Optional[_Union[Tensor, _Mapping]] = ..., partner_visits: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("name", "limit", "plain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    limit: int
    plain: bool
    def __init__(self, name: _Optional[str] = ..., limit: _Optional[int] = ..., plain: bool = ...) -> None: ...

class ListKeysResponse(_message.Message):
    __slots__ = ("keys", "visits")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VISITS_FIELD_NUMBER: _ClassVar[int]
    keys: Keys
    visits: Tensor
    def __init__(self, keys: _Optional[_Union[Keys, _Mapping]] = ..., visits: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class ListEpisodesRequest(_message.Message):
    __slots__ = ("name", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_token: str
    def __init__(self, name: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListEpisodesResponse(_message.Message):
    __slots__ = ("batches", "next_page_token")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Episodes]
    next_page_token: str
    def __init__(self, batches: _Optional[_Iterable[_Union[Episodes, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListPairsRequest(_message.Message):
    __slots__ = ("name", "page_token", "plain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_token: str
    plain: bool
    def __init__(self, name: _Optional[str] = ..., page_token: _Optional[str] = ..., plain: bool = ...) -> None: ...

class ListPairsResponse(_message.Message):
    __slots__ = ("pairs", "next_page_token")
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    pairs: Pairs
    next_page_token: str
    def __init__(self, pairs: _Optional[_Union[Pairs, _Mapping]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SamplePairsRequest(_message.Message):
    __slots__ = ("name", "count", "seed", "plain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    count: int
    seed: int
    plain: bool
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ..., seed: _Optional[int] = ..., plain: bool = ...) -> None: ...

class SamplePairsResponse(_message.Message):
    __slots__ = ("pairs",)
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    pairs: Pairs
    def __init__(self, pairs: _Optional[_Union[Pairs, _Mapping]] = ...) -> None: ...

class GetPartnersRequest(_message.Message):
    __slots__ = ("name", "keys", "limit", "plain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    keys: Keys
    limit: int
    plain: bool
    def __init__(self, name: _Optional[str] = ..., keys: _Optional[_Union[Keys, _Mapping]] = ..., limit: _Optional[int] = ..., plain: bool = ...) -> None: ...

class GetPartnersResponse(_message.Message):
    __slots__ = ("pairs",)
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    pairs: Pairs
    def __init__(self, pairs: _Optional[_Union[Pairs, _Mapping]] = ...) -> None: ...

class ReadPairsRequest(_message.Message):
    __slots__ = ("sample_pairs", "get_partners")
    SAMPLE_PAIRS_FIELD_NUMBER: _ClassVar[int]
    GET_PARTNERS_FIELD_NUMBER: _ClassVar[int]
    sample_pairs: SamplePairsRequest
    get_partners: GetPartnersRequest
    def __init__(self, sample_pairs: _Optional[_Union[SamplePairsRequest, _Mapping]] = ..., get_partners: _Optional[_Union[GetPartnersRequest, _Mapping]] = ...) -> None: ...

class ReadPairsResponse(_message.Message):
    __slots__ = ("pairs",)
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    pairs: Pairs
    def __init__(self, pairs: _Optional[_Union[Pairs, _Mapping]] = ...) -> None: ...

class GetGroupRequest(_message.Message):
    __slots__ = ("name", "plain", "candidate")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    plain: bool
    candidate: bool
    def __init__(self, name: _Optional[str] = ..., plain: bool = ..., candidate: bool = ...) -> None: ...

class GetGroupResponse(_message.Message):
    __slots__ = ("group",)
    GROUP_FIELD_NUMBER: _ClassVar[int]
    group: Group
    def __init__(self, group: _Optional[_Union[Group, _Mapping]] = ...) -> None: ...

class CheckGroupRequest(_message.Message):
    __slots__ = ("name", "group")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    name: str
    group: Group
    def __init__(self, name: _Optional[str] = ..., group: _Optional[_Union[Group, _Mapping]] = ...) -> None: ...

class CheckGroupResponse(_message.Message):
    __slots__ = ("verdict", "reason", "evidence")
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    verdict: str
    reason: str
    evidence: Evidence
    def __init__(self, verdict: _Optional[str] = ..., reason: _Optional[str] = ..., evidence: _Optional[_Union[Evidence, _Mapping]] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("name", "settings", "episodes", "steps", "keys", "untracked_steps", "counts", "memory_bytes", "revision", "refreshed_steps", "pairs", "pairs_note", "group_order", "group_note", "retractions")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    UNTRACKED_STEPS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    REFRESHED_STEPS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_NOTE_FIELD_NUMBER: _ClassVar[int]
    GROUP_ORDER_FIELD_NUMBER: _ClassVar[int]
    GROUP_NOTE_FIELD_NUMBER: _ClassVar[int]
    RETRACTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: Settings
    episodes: int
    steps: int
    keys: int
    untracked_steps: int
    counts: int
    memory_bytes: int
    revision: int
    refreshed_steps: int
    pairs: int
    pairs_note: str
    group_order: int
    group_note: str
    retractions: int
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ..., episodes: _Optional[int] = ..., steps: _Optional[int] = ..., keys: _Optional[int] = ..., untracked_steps: _Optional[int] = ..., counts: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., revision: _Optional[int] = ..., refreshed_steps: _Optional[int] = ..., pairs: _Optional[int] = ..., pairs_note: _Optional[str] = ..., group_order: _Optional[int] = ..., group_note: _Optional[str] = ..., retractions: _Optional[int] = ...) -> None: ...
