from triton_compat.cli.main import main

raise SystemExit(main())
