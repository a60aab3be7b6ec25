"""Problems that are kept in files: T1, the format that auto-tuners share, and Python."""
