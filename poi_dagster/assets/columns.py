"""Columns that several tables have, with their kinds."""

PLACE = {
    "category": "text",
    "latitude": "latitude",
    "longitude": "longitude",
    "name": "text",
    "address": "text",
}
CHECKIN = {"user_id": "text", "poi_id": "text", "time": "UTC time", "local_time": "wall clock", **PLACE}
QUERY = {"split": "split", "query_id": "integer"}
TARGET = {**QUERY, "user_id": "text", "time": "UTC time", "true_poi_id": "text"}
TEXT = {"user_id": "text", "as_of": "UTC time", "text": "text", "writer": "text"}
ESTIMATE = {"value": "number", "ci_low": "optional", "ci_high": "optional", "n": "integer"}
METRIC = {
    "method": "text",
    "question": "text",
    "split": "split",
    "slice": "text",
    "metric": "text",
    **ESTIMATE,
}
