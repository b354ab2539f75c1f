//! The server's side of SCRAM (RFC 5802), without channel binding.

use std::num::NonZero;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// The least that Kafka's clients accept. The password is random, so it needs no more.
const ITERATIONS: NonZero<u32> = NonZero::new(4096).unwrap();

pub(super) struct Scram {
    mac: hmac::Algorithm,
    derivation: pbkdf2::Algorithm,
    challenge: Option<Challenge>,
}

struct Challenge {
    /// How the client's first message began, which its last has to repeat.
    binding: String,
    nonce: String,
    salt: [u8; 16],
    /// Both first messages, as they are signed.
    transcript: String,
    is_known_user: bool,
}

impl Scram {
    pub fn sha256() -> Self {
        Self { mac: hmac::HMAC_SHA256, derivation: pbkdf2::PBKDF2_HMAC_SHA256, challenge: None }
    }

    pub fn sha512() -> Self {
        Self { mac: hmac::HMAC_SHA512, derivation: pbkdf2::PBKDF2_HMAC_SHA512, challenge: None }
    }

    /// The reply, and whether the client has proved itself. `None` if it has failed.
    pub fn step(&mut self, message: &str, user: &str, password: &str) -> Option<(String, bool)> {
        match self.challenge.take() {
            None => self.challenge(message, user).map(|reply| (reply, false)),
            Some(challenge) => self.verify(&challenge, message, password).map(|reply| (reply, true)),
        }
    }

    fn challenge(&mut self, message: &str, user: &str) -> Option<String> {
        let [flag @ ("n" | "y"), acting_as, bare] = Vec::from_iter(message.splitn(3, ','))[..] else {
            return None;
        };
        let (salt, own_nonce): ([u8; 16], u128) = rand::random();
        let nonce = format!("{}{own_nonce:032x}", attribute(bare, "r=")?);
        let reply = format!("r={nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(salt));
        self.challenge = Some(Challenge {
            binding: BASE64_STANDARD.encode(format!("{flag},{acting_as},")),
            nonce,
            salt,
            transcript: format!("{bare},{reply}"),
            is_known_user: attribute(bare, "n=")? == user
                && attribute(acting_as, "a=").is_none_or(|it| it == user),
        });
        Some(reply)
    }

    fn verify(&self, challenge: &Challenge, message: &str, password: &str) -> Option<String> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let (transcript, hash) = (format!("{},{signed}", challenge.transcript), self.mac.digest_algorithm());
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(self.mac, key), text.as_bytes());
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(self.derivation, ITERATIONS, &challenge.salt, password.as_bytes(), &mut salted);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(hash, client_key.as_ref()).as_ref(), &transcript);
        let expected: Vec<u8> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        // librdkafka before 2.6.1 repeats its own nonce ahead of the joint one.
        let is_proven = bool::from(expected.ct_eq(&BASE64_STANDARD.decode(proof).ok()?))
            && challenge.is_known_user
            && attribute(signed, "c=")? == challenge.binding
            && attribute(signed, "r=")?.ends_with(&challenge.nonce);
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        is_proven.then(|| format!("v={}", BASE64_STANDARD.encode(server_signature)))
    }
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(name))
}
