from multiep.cli.main import main

raise SystemExit(main())
