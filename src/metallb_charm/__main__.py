"""`python -m metallb_charm` is the `metallb-charm` command."""

from .cli.main import main

raise SystemExit(main())
