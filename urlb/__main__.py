import sys

from urlb.benchmark.cli.main import main

sys.exit(main())
