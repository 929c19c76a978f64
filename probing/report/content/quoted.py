"""Figures quoted from the paper's Tables 1 and 2. They are shown beside ours and never enter a statistic."""

SOURCE = "Drozdov, Verga, Chen, Iyyer and McCallum (EMNLP 2019)"

# For each encoder, in the paper's order: mean and maximum F1 with gold trees, then with induced trees.
_TABLE_1 = {
    "upper-bound": ((76.3, 76.3), (59.7, 59.7)),
    "majority": ((30.6, 30.6), (24.5, 24.5)),
    "elmo": ((58.5, 59.4), (43.5, 48.2)),
    "elmo-ci": ((53.4, 56.3), (38.5, 40.2)),
    "bert": ((41.8, 42.2), (38.1, 38.3)),
    "diora": ((62.5, 63.4), (50.2, 51.4)),
    "diora-cb": ((64.5, 65.5), (49.8, 50.6)),
    "diora-cb-scores": ((66.4, 67.8), (50.4, 51.5)),
}
_TABLE_2 = {
    "upper-bound": ((86.0, 86.0), (64.6, 64.6)),
    "majority": ((32.0, 32.0), (25.2, 25.2)),
    "elmo": ((67.8, 68.9), (50.1, 53.0)),
    "elmo-ci": ((65.9, 67.3), (46.0, 47.6)),
    "bert": ((54.6, 57.8), (44.5, 45.2)),
    "diora": ((72.7, 76.2), (55.2, 56.3)),
    "diora-cb": ((73.2, 75.7), (54.5, 56.6)),
    "diora-cb-scores": ((74.9, 76.7), (53.9, 55.1)),
}
TABLES = {1: _TABLE_1, 2: _TABLE_2}
