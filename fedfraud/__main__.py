"""`python -m fedfraud`."""

from fedfraud.cli import main

if __name__ == "__main__":
    main()
