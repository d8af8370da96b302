import re
import sys

import pytest

from olp._cli.main import main


@pytest.mark.slow
def test_the_demo_tells_the_truth_without_matplotlib(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert "%|" in err and "%|" not in out

    low, high = map(float, re.search(r"1,000,000 +\S+ +(\S+) to (\S+)", out).groups())
    test_auc = float(re.search(r"new rows: (\S+)", out)[1])
    assert low < 0.9 < high < low + 0.02 and abs(test_auc - 0.9) < 0.01

    runs = [line.split() for line in out.splitlines() if re.match(r" +(shuffled|sorted) ", line)]
    assert [run[1] for run in runs] == ["FIFO", "RS", "RS-x"] * 2
    for _, policy, _, on_buffer, bound, on_all, all_bound in runs:
        assert float(on_buffer) < float(bound.rstrip("*"))
        assert all_bound == "none" if policy == "FIFO" else float(on_all) < float(all_bound[:-1])
