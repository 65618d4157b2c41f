//! Argon2 hashes in PHC form, computed in memory that goes back to the system afterwards.

use argon2::{
    Algorithm, Argon2, Block, Params, Version,
    password_hash::{
        self,
        phc::{Output, ParamsString, PasswordHash, Salt},
    },
};

/// glibc keeps freed blocks of up to 32 MiB, so each thread that had hashed would hold on to
/// 19 MiB or more for good. What is reserved beyond the need is never touched.
const RESERVED_BLOCKS: usize = (33 << 20) / Block::SIZE;

pub fn hash(password: &[u8]) -> password_hash::Result<String> {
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

pub fn verify(password: &[u8], stored: &str) -> bool {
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
