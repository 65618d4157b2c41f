//! Argon2 hashes in PHC form, computed in memory that goes back to the system afterwards.
//!
//! RabbitMQ's hashes are quick to guess at, so one of those is itself hashed with Argon2. Its kind
//! and its salt come first then, as in `sha256:c2FsdA==:$argon2id$…`.

use argon2::{
    Algorithm, Argon2, Block, Params, Version,
    password_hash::{
        self,
        phc::{Output, ParamsString, PasswordHash, Salt},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256, Sha512};

use crate::PasswordFormat;

const RABBITMQ_SALT_BYTES: usize = 4;

/// glibc keeps freed blocks of up to 32 MiB, so each thread that had hashed would hold on to
/// 19 MiB or more for good. What is reserved beyond the need is never touched.
const RESERVED_BLOCKS: usize = (33 << 20) / Block::SIZE;

/// What a user's Secret holds. It has no `Debug`, so that it cannot be logged.
pub struct Credential {
    /// What goes before the Argon2 hash of `secret`.
    prefix: String,
    secret: Vec<u8>,
}

impl Credential {
    pub fn password(password: &[u8]) -> Self {
        Self { prefix: String::new(), secret: password.to_vec() }
    }

    /// `None` if it is not in that format.
    pub fn read(secret: &[u8], format: Option<PasswordFormat>) -> Option<Self> {
        let (kind, digest_bytes) = match format {
            None => return Some(Self::password(secret)),
            Some(PasswordFormat::RabbitMQSha256) => ("sha256", Sha256::output_size()),
            Some(PasswordFormat::RabbitMQSha512) => ("sha512", Sha512::output_size()),
        };
        let decoded = BASE64_STANDARD.decode(secret.trim_ascii()).ok()?;
        let (salt, digest) = decoded.split_at_checked(RABBITMQ_SALT_BYTES)?;
        let prefix = format!("{kind}:{}:", BASE64_STANDARD.encode(salt));
        (digest.len() == digest_bytes).then(|| Self { prefix, secret: digest.to_vec() })
    }

    /// Differs if the credential does.
    pub fn parts(&self) -> [&[u8]; 2] {
        [self.prefix.as_bytes(), &self.secret]
    }

    pub(crate) fn hash(&self) -> password_hash::Result<String> {
        Ok(format!("{}{}", self.prefix, hash(&self.secret)?))
    }

    /// Whether `stored` was made from this.
    pub(crate) fn made(&self, stored: &str) -> bool {
        stored.strip_prefix(&self.prefix).is_some_and(|stored| verify_argon2(&self.secret, stored))
    }
}

pub fn verify(password: &[u8], stored: &str) -> bool {
    let salted = |salt| [&BASE64_STANDARD.decode(salt).unwrap_or_default(), password].concat();
    match stored.splitn(3, ':').collect::<Vec<_>>()[..] {
        ["sha256", salt, stored] => verify_argon2(&Sha256::digest(salted(salt)), stored),
        ["sha512", salt, stored] => verify_argon2(&Sha512::digest(salted(salt)), stored),
        _ => verify_argon2(password, stored),
    }
}

fn hash(password: &[u8]) -> password_hash::Result<String> {
    let (salt, params) = (Salt::generate(), Params::DEFAULT);
    let hash = PasswordHash {
        algorithm: Algorithm::Argon2id.ident(),
        version: Some(Version::V0x13.into()),
        params: ParamsString::try_from(&params)?,
        hash: Some(compute(password, &salt, params)?),
        salt: Some(salt),
    };
    Ok(hash.to_string())
}

fn verify_argon2(password: &[u8], stored: &str) -> bool {
    let check = || {
        let stored = PasswordHash::new(stored).ok()?;
        let output = compute(password, &stored.salt?, Params::try_from(&stored).ok()?).ok()?;
        // Outputs compare in constant time.
        Some(output == stored.hash?)
    };
    check() == Some(true)
}

fn compute(password: &[u8], salt: &Salt, params: Params) -> password_hash::Result<Output> {
    let mut memory = Vec::with_capacity(RESERVED_BLOCKS);
    memory.resize(params.block_count(), Block::new());
    let mut output = [0; Params::DEFAULT_OUTPUT_LEN];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into_with_memory(
        password,
        salt,
        &mut output,
        &mut memory[..],
    )?;
    Ok(Output::new(&output)?)
}
