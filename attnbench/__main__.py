import sys

from attnbench._cli.main import main

sys.exit(main())
