"""The static site. Its templates, style and scripts are in `leaderboard/site`."""
