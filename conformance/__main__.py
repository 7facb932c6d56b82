"""Runs every suite, which is each module here whose name has no leading underscore, with the same arguments."""

import pkgutil
import subprocess
import sys

import conformance
from conformance._frame import parser

parser(__doc__).parse_args()
suites = [module.name for module in pkgutil.iter_modules(conformance.__path__) if not module.name.startswith("_")]
sys.exit(any([subprocess.call([sys.executable, "-m", f"conformance.{suite}", *sys.argv[1:]]) for suite in suites]))
