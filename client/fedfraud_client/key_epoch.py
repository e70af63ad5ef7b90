"""A key epoch: one fresh masking key, and the steps that it has answered.

Both live in memory only and end together, so no mask can be used twice.
"""

from collections.abc import Collection, Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.protocol.messages import Link, MaskingKey, key_statement
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import Masks, digest, neighbours
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret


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
        self._private = (
            X25519PrivateKey.from_private_bytes(bytes.fromhex(exported[0]))
            if exported
            else X25519PrivateKey.generate()
        )
        self._masks: Masks | None = None
        self._contribution = b""
        self._ring: list[str] = []
        self._last_step = exported[1] if exported else -1
        public = self._private.public_key().public_bytes_raw().hex()
        self.key = MaskingKey(
            public=public, signature=identity.sign(signer, key_statement(opening, name, public))
        )

    def link(self, link: Link, contribution: Secret) -> dict[str, str]:
        """Agree the pairwise keys, and seal this site's part of the sites' secret for each other site."""
        if self._masks is not None:
            raise SiteError(Code.STEP_REUSED, "the masking keys were exchanged already")
        if link.keys.keys() != self._roster.keys.keys() or link.keys[self._name].public != self.key.public:
            raise SiteError(Code.FORGED_KEY, "the masking keys are not those of the roster")
        peers = {name: key for name, key in link.keys.items() if name != self._name}
        for name, key in peers.items():
            statement = key_statement(self._opening, name, key.public)
            if not identity.is_signed(self._roster.keys[name], statement, key.signature):
                raise SiteError(Code.FORGED_KEY, f"{name} did not sign its masking key for this job")
        publics = {name: bytes.fromhex(key.public) for name, key in peers.items()}
        self._masks = Masks(self._name, self._private, publics, self._opening)
        self._contribution = contribution.key
        return {name: self._masks.seal(name, contribution.key).hex() for name in peers}

    def unseal(self, letters: Mapping[str, str]) -> Secret:
        """The sites' secret: a hash of every site's part. The coordinator has carried them, sealed."""
        if self._masks is None:
            raise SiteError(Code.BEHIND, "got the sites' secret before the masking keys")
        peers = self._roster.keys.keys() - {self._name}
        try:
            parts = {self._masks.unseal(peer, bytes.fromhex(letters.get(peer, ""))) for peer in peers}
        except InvalidTag as error:
            raise SiteError(Code.FORGED_KEY, "a part of the sites' secret is missing or forged") from error
        secret = Secret(digest(*sorted({self._contribution, *parts})))
        self._ring = sorted(self._roster.keys, key=lambda name: secret.derive("ring", name.encode()).key)
        return secret

    def use_step(self, number: int) -> None:
        if not self._ring:
            raise SiteError(Code.BEHIND, "asked a question before the masking keys were exchanged")
        if number <= self._last_step:
            raise SiteError(Code.STEP_REUSED, f"step {number} is not after step {self._last_step}")
        self._last_step = number

    def hide(self, words: Ints, cohort: Collection[str] | None, occasion: bytes) -> bytes:
        """Mask the answer to the step that was last used. A `cohort` of None is everyone.

        A cohort masks in all pairs: the coordinator picks it, and could fill a ring of it with colluders.
        """
        assert self._masks is not None  # `use_step` has passed.
        peers = neighbours(self._name, self._ring) if cohort is None else set(cohort) - {self._name}
        return self._masks.hide(words, peers, occasion)

    def export(self) -> tuple[str, int]:
        """The key and the last step, only ever together, for a runtime that keeps them in its own memory."""
        return self._private.private_bytes_raw().hex(), self._last_step
