"""`python -m riskfit`."""

from riskfit.cli import main

if __name__ == "__main__":
    main()
