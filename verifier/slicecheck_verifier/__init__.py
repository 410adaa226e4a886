"""The attestation verifier.

    from slicecheck_verifier.appraise import appraise
    from slicecheck_verifier.measure import GuestImage, policy_for_build
    from slicecheck_verifier.policy.files import load_policy, policy_text
    from slicecheck_verifier.policy.model import DeviceWindow

    policy = policy_for_build(device_key=..., firmware=..., images=..., ...)   # or load_policy(path)
    path.write_text(policy_text(policy))
    appraisal = appraise(token, policy, nonce=nonce)
    appraisal.passed, appraisal.reasons, appraisal.claims

Nothing is imported here, so that each command loads only what it uses.
"""
