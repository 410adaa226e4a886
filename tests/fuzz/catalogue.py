"""Every fuzzer by name. Each is made from a scratch folder and a function that gives the native driver."""

from fuzz import agent_replies, endorsements, evidence, firmware, scanner, typed

FUZZERS = {
    "evidence": lambda folder, driver: evidence.forged(),
    "signed-claims": lambda folder, driver: evidence.signed(),
    "agent-serial": lambda folder, driver: agent_replies.serial(),
    "agent-mailbox": lambda folder, driver: agent_replies.shared_memory(),
    "corim": lambda folder, driver: endorsements.corims(),
    "key": lambda folder, driver: endorsements.keys(),
    "device-tree": lambda folder, driver: endorsements.device_trees(folder),
    "policy": lambda folder, driver: typed.policies(folder),
    "target": lambda folder, driver: typed.targets(folder),
    "manifest": lambda folder, driver: typed.manifests(folder),
    "gate": lambda folder, driver: typed.gates(folder),
    "replay": lambda folder, driver: typed.replays(folder),
    "baseline": lambda folder, driver: typed.baselines(folder),
    "report": lambda folder, driver: typed.reports(folder),
    "elf": lambda folder, driver: scanner.elf_files(folder),
    "kasper": lambda folder, driver: scanner.kasper_logs(folder),
    "trace": lambda folder, driver: scanner.traces(folder),
    "firmware-requests": lambda folder, driver: firmware.requests(driver()),
    "firmware-bus": lambda folder, driver: firmware.buses(driver()),
}
