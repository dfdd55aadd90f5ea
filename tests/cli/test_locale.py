"""The command's output does not depend on the locale."""

import os
import subprocess
import sys

PRINTS_A_NAME = """
import sys
from poi_dagster.cli.main import app, main

@app.command()
def name():
    print("Caf\\u00e9 \\u6771\\u4eac")
    print("Mus\\u00e9e", file=sys.stderr)

main()
"""


def test_names_are_printed_in_utf_8_under_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", PRINTS_A_NAME, "name"]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Café 東京\n", "Musée\n")
