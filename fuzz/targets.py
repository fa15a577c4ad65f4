from fuzz import (
    bodies,
    content,
    language,
    logins,
    lookups,
    prompts,
    protocols,
    sealed,
    secrets,
    wire,
)

TARGETS = {
    name: target
    for module in (
        wire,
        lookups,
        content,
        bodies,
        protocols,
        logins,
        prompts,
        sealed,
        secrets,
        language,
    )
    for name, target in module.TARGETS.items()
}
