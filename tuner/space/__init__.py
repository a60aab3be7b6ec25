"""The search space: listing or numbering the valid configurations, and finding their neighbours."""
