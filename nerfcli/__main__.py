import sys

from nerfcli.cli.main import program

sys.exit(program())
