import sys

from headrace.compat.command import main

sys.exit(main(sys.argv[1:]))
