"""The values that one tool masks: the application's own, and those in the workspace's secret files."""
