from fastdp.cli import main

raise SystemExit(main())
