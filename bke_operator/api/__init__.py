"""The `bke.bocloud.com/v1beta1` API: models, states and names. It imports nothing of ours."""
