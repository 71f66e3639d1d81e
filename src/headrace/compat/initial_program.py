"""Runs the program of `flux start` with FLUX_URI, which is known only once the instance is up."""

import os
import sys

from headrace.cli.initial_program import run_initial_program

sys.exit(run_initial_program(sys.argv[1:], os.environ | {"FLUX_URI": os.environ["HEADRACE_URI"]}))
