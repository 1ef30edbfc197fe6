"""The report for clinicians, the cohort table and the flow figure, in readable names."""
