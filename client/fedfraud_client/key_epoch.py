"""A key epoch: one fresh masking key, and the steps that it has answered.

Both live in memory only and end together, so no mask can be used twice.
"""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedfraud_common.errors import Code, SiteError
from fedfraud_common.protocol.messages import Link, MaskingKey, key_statement
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import Masks
from fedfraud_common.secagg.roster import Roster


class Epoch:
    def __init__(
        self,
        name: str,
        signer: identity.PrivateKey,
        roster: Roster,
        opening: bytes,
        exported: tuple[str, int] | None = None,
    ) -> None:
        """`opening` is the digest of the request that began the epoch."""
        self._name = name
        self._roster = roster
        self._opening = opening
        self._secret = (
            X25519PrivateKey.from_private_bytes(bytes.fromhex(exported[0]))
            if exported
            else X25519PrivateKey.generate()
        )
        self._masks: Masks | None = None
        self._last_step = exported[1] if exported else -1
        public = self._secret.public_key().public_bytes_raw().hex()
        self.key = MaskingKey(
            public=public, signature=identity.sign(signer, key_statement(opening, name, public))
        )

    def link(self, link: Link) -> None:
        if link.keys.keys() != self._roster.keys.keys() or link.keys[self._name].public != self.key.public:
            raise SiteError(Code.FORGED_KEY, "the masking keys are not those of the roster")
        peers = {name: key for name, key in link.keys.items() if name != self._name}
        for name, key in peers.items():
            statement = key_statement(self._opening, name, key.public)
            if not identity.is_signed(self._roster.keys[name], statement, key.signature):
                raise SiteError(Code.FORGED_KEY, f"{name} did not sign its masking key for this job")
        publics = {name: bytes.fromhex(key.public) for name, key in peers.items()}
        self._masks = Masks(self._name, self._secret, publics, self._opening)

    def use_step(self, number: int) -> Masks:
        if self._masks is None:
            raise SiteError(Code.BEHIND, "asked a question before the masking keys were exchanged")
        if number <= self._last_step:
            raise SiteError(Code.STEP_REUSED, f"step {number} is not after step {self._last_step}")
        self._last_step = number
        return self._masks

    def export(self) -> tuple[str, int]:
        """The key and the last step, only ever together, for a runtime that keeps them in its own memory."""
        return self._secret.private_bytes_raw().hex(), self._last_step
