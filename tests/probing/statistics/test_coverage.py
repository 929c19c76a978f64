from probing.statistics.coverage import coverage_table


def rows_of(table):
    return {cells[0]: cells[1:] for cells in map(str.split, table.splitlines()[2:])}


def test_an_answer_at_the_threshold_is_kept():
    rows = rows_of(coverage_table([0.3, 0.5, 0.9, 0.95], [False, True, False, True], also=0.92))
    assert rows["0"] == ["4", "100.0", "50.0"]
    assert rows["0.5"] == ["3", "75.0", "66.7"]
    assert rows["0.92"] == ["1", "25.0", "100.0"]
    assert rows["0.99"] == ["0", "0.0", "–"]


def test_a_low_threshold_is_shown_if_it_drops_an_answer():
    rows = rows_of(coverage_table([0.15, 0.25, 0.9], [False, True, True]))
    assert "0.1" not in rows and rows["0.2"] == ["2", "66.7", "100.0"]


def test_recall_counts_what_got_no_answer():
    assert rows_of(coverage_table([0.6, 0.9], [True, True], relevant=8))["0.7"] == [
        "1",
        "50.0",
        "100.0",
        "12.5",
    ]
    assert rows_of(coverage_table([], [], relevant=8))["0"] == ["0", "–", "–", "0.0"]
