"""The scripts in examples/, each in its own process."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def read_percentages(name, directory):
    command = [sys.executable, EXAMPLES / name]
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout
    return [float(number) for number in re.findall(r": ([\d.]+)%$", output, re.MULTILINE)]


def test_the_wearable_gains_by_adaptation(tmp_path):
    unadapted, adapted = read_percentages("wearable.py", tmp_path)
    assert adapted > max(unadapted, 90)


def test_the_machine_gains_by_adaptation_and_flags_the_new_fault(tmp_path):
    unadapted, adapted, flagged = read_percentages("machine.py", tmp_path)
    assert adapted > max(unadapted, 90)
    assert flagged > 90


def test_the_new_method_trains_in_30_lines(tmp_path):
    assert len((EXAMPLES / "new_method.py").read_text().splitlines()) <= 30
    assert read_percentages("new_method.py", tmp_path)[0] > 60
