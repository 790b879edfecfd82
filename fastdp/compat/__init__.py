"""Other libraries' interfaces. These only translate arguments and results; docs/switching.md lists the differences."""
