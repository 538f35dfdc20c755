"""``python -m linkfit`` is the command line."""

from linkfit.cli import main

if __name__ == "__main__":
    main()
