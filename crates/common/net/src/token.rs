use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;

use crate::Reloading;

/// An address's internal secret: the file `token` in its secrets directory.
#[derive(Clone)]
pub struct Token(Arc<Reloading<String>>);

impl Token {
    pub fn open(secrets_dir: &Path) -> anyhow::Result<Self> {
        let path = secrets_dir.join("token");
        let file = Reloading::new(vec![path.clone()], move || {
            let text = fs::read_to_string(&path)
                .with_context(|| format!("cannot read the token {}", path.display()))?;
            let token = text.trim();
            ensure!(
                !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
                "{} must hold one word of printable ASCII",
                path.display()
            );
            Ok(token.to_owned())
        })?;
        Ok(Self(Arc::new(file)))
    }

    /// The secret as it is on disk now.
    pub fn current(&self) -> String {
        String::clone(&self.0.get())
    }

    /// Compares in constant time.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.0.get().as_bytes().ct_eq(offered).into()
    }
}
