import sys

from cudnn_ffi._cli import main

sys.exit(main())
