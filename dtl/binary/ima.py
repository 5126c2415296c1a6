"""Checking a file against its IMA signature, as Fedora's packages and debuginfod carry it."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

# The kernel's signature_v2_hdr: type, version, hash, the key's id, the size of what follows.
_HEADER = struct.Struct(">2sB4xH")
_DIGITAL_SIGNATURE_V2 = b"\3\2"
_HASHES = {2: hashes.SHA1(), 4: hashes.SHA256(), 5: hashes.SHA384(), 6: hashes.SHA512()}


def is_signed(data: bytes, signature: str, certificates: Iterable[bytes]) -> bool:
    """Whether the key in any of the certificates, DER or PEM, made this hexadecimal signature."""
    try:
        raw = bytes.fromhex(signature)
        kind, number, size = _HEADER.unpack_from(raw)
    except (ValueError, struct.error):
        return False
    body, hasher = raw[_HEADER.size :], _HASHES.get(number)
    if kind != _DIGITAL_SIGNATURE_V2 or hasher is None or len(body) != size:
        return False
    for each in certificates:
        is_pem = b"-----BEGIN" in each
        load = x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate
        with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            key = load(each).public_key()
            if isinstance(key, rsa.RSAPublicKey):
                key.verify(body, data, padding.PKCS1v15(), hasher)
                return True
            if isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(body, data, ec.ECDSA(hasher))
                return True
    return False
