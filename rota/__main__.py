"""`python -m rota` is the `rota` command."""

from rota.cli.main import main

raise SystemExit(main())
