use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes a new authority's `ca.crt`, and a `tls.crt` and `tls.key` that it signed for `name`.
pub fn write_certificates(dir: &Path, name: &str) -> anyhow::Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([name.to_owned()])?.signed_by(&key, &authority)?;

    fs::create_dir_all(dir)?;
    fs::write(dir.join("ca.crt"), authority.pem())?;
    fs::write(dir.join("tls.crt"), certificate.pem())?;
    Ok(fs::write(dir.join("tls.key"), key.serialize_pem())?)
}
