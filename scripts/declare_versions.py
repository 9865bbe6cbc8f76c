"""Lists the fingerprints of urlb's own code in urlb/versions.json. See docs/development.md."""

import msgspec
import tyro

from urlb.benchmark.storage import components, files
from urlb.benchmark.storage.components import Declaration
from urlb.errors import make_unknown_name_error


def declare_versions(new: tuple[str, ...] = ()) -> None:
    """Declares that each component, as it is on disk, still computes its declared version.

    Args:
        new: Components whose behaviour has changed. Their fingerprint becomes their version.
    """
    names = components.list_components()
    for name in set(new) - set(names):
        raise SystemExit(str(make_unknown_name_error("component", name, names)))
    previous, declarations = components.load_declarations(), {}
    for name, fingerprint in components.compute_fingerprints(names).items():
        old = previous.get(name, Declaration(components.FIRST_VERSION, ""))
        if (name in new and old.version != fingerprint) or (
            name in components.AGENT_MODULES and name not in previous
        ):
            declarations[name] = Declaration(fingerprint, fingerprint)
        else:
            declarations[name] = msgspec.structs.replace(old, fingerprint=fingerprint)
        if declarations[name] != old:
            print(f"{name}: fingerprint {fingerprint} is version {declarations[name].version}")
    files.write_json(components.PATH, declarations)


if __name__ == "__main__":
    tyro.cli(declare_versions)
