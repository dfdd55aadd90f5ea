"""Which features a new ranker reads."""

from poi_dagster.features.table import FEATURES

REDUNDANT = """
    after_break_share after_category_share after_earlier_share after_gap_share after_outwaited_share
    after_recent_share after_share after_sum all_alike_share category_hour category_visits crowd_visits
    day_1_share day_1_sum day_30_share day_7_share day_type_share days_share ends_day_share gap_share
    hour_day_type_sum hour_recent_share hour_share hour_sum is_new opens_day_share opens_next_day_share
    outwaited_share own_near_at_hour own_within_300m recent_12_share recent_12_sum recent_200_share
    recent_200_sum recent_3_share recent_50_share recent_50_sum since_visit staleness today_share variety
    visits_since visits_sum weekday_share
"""
"""On five cities' validation queries, the others make up for these. Prompts and stored rankers still read them."""
INPUTS = tuple(name for name in FEATURES if name not in REDUNDANT.split())
