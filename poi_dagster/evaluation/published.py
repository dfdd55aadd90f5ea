"""Figures that the papers publish. We did not measure any of them."""

import pandas as pd

# AWARE: Ding et al., arXiv:2605.11807, Tables 1, 4 and 5. CoMaPOI: Zhong et al., SIGIR 2025, Table 1.
_ROS = "ROS, pretraining only"
_METRICS = {
    "llm4poi": ("hr@1", "hr@5", "hr@10", "hr@20", "ndcg@10"),
    "last30": ("hr@5", "hr@10", "ndcg@10", "mrr@10"),
}
_LLM4POI = {
    "nyc": {
        "AWARE": [0.4160, 0.6538, 0.7173, 0.7436, 0.5689],
        _ROS: [0.3925, 0.5791, 0.6192, 0.6420, 0.5163],
        "LLM4POI": [0.3372],
        "STHGCN": [0.2734],
    },
    "tky": {"AWARE": [0.3599], _ROS: [0.3380], "LLM4POI": [0.3035], "STHGCN": [0.2950]},
    "ca": {"AWARE": [0.3038], _ROS: [0.2703], "LLM4POI": [0.2065], "STHGCN": [0.1730]},
}
_LAST30 = {
    "nyc": {"CoMaPOI": [0.5162, 0.5901, 0.4282, 0.3767], "MTNet": [0.4757, 0.5324, 0.3769, 0.3340]},
    "tky": {"CoMaPOI": [0.4583, 0.5426, 0.3720, 0.3182], "MTNet": [0.4415, 0.5122, 0.3537, 0.3118]},
    "ca": {"CoMaPOI": [0.3300, 0.3916, 0.2696, 0.2310], "MTNet": [0.3025, 0.3608, 0.2427, 0.2135]},
}
_COUNTS = {
    ("nyc", "llm4poi"): {"checkins": 103_941, "users": 1_048, "places": 4_981, "test_queries": 1_447},
    ("tky", "llm4poi"): {"checkins": 405_000, "users": 2_282, "places": 7_833, "test_queries": 7_079},
    ("ca", "llm4poi"): {"checkins": 238_369, "users": 3_957, "places": 9_690, "test_queries": 2_864},
    ("nyc", "last30"): {"checkins": 99_964, "users": 988, "places": 5_086, "test_queries": 988},
    ("tky", "last30"): {"checkins": 325_313, "users": 2_206, "places": 7_849, "test_queries": 2_206},
    ("ca", "last30"): {"checkins": 174_791, "users": 1_818, "places": 13_564, "test_queries": 1_818},
}


def published_counts(data_set: str | None, protocol: str) -> dict[str, int]:
    return _COUNTS.get((data_set or "", protocol), {})


def published_results(data_set: str | None, protocol: str) -> pd.DataFrame:
    """One row per method and one column per metric; empty if the papers have nothing for this city."""
    results = {"llm4poi": _LLM4POI, "last30": _LAST30}.get(protocol, {}).get(data_set or "", {})
    rows = {name: dict(zip(_METRICS[protocol], values, strict=False)) for name, values in results.items()}
    return pd.DataFrame.from_dict(rows, orient="index")
