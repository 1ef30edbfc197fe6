"""From a rule's scores to recommended arms."""
