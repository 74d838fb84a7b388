import sys

from nerfcli.cli.main import main

sys.exit(main())
