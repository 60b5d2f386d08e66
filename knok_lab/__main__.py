from knok_lab.cli import main

raise SystemExit(main())
