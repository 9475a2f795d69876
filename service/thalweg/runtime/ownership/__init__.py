"""Who owns and who follows each slot: the rule, the policy, and what workers tell each other."""
