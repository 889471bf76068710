import sys

from mostgan_app.cli import main

sys.exit(main())
