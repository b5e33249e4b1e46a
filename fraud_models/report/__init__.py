"""The comparison of trained models: results.json and report.html."""
