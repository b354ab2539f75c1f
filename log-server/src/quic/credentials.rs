//! The secrets that a node makes on its first start.

use std::path::{Path, PathBuf};

use lough_client::transport::SERVER_NAME;
use lough_common::{Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair,
};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::disk::{Disk, record, replace_file};

/// A certificate authority of the node's own, a certificate from it, and the admin token.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    authority_pem: String,
    authority_key: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
    token: String,
    /// Lets a restarted node tell its earlier connections at once that they are gone.
    pub(super) reset_key: [u8; 32],
}

impl Credentials {
    /// Reads a data folder's credentials, making them if it has none, and writes the authority's
    /// certificate to [`Credentials::authority_path`]. The folder must be locked by an open node.
    pub fn open(disk: &dyn Disk, folder: &Path) -> Result<Self> {
        let path = folder.join("credentials");
        if !disk.list(folder)?.contains(&path) {
            record::write(disk, &path, &Self::generate().map_err(Error::internal)?)?;
        }
        let credentials: Self = record::read(disk, &path)?;
        replace_file(disk, &Self::authority_path(folder), credentials.authority_pem.as_bytes())?;
        Ok(credentials)
    }

    /// The file that clients verify the node against.
    pub fn authority_path(folder: &Path) -> PathBuf {
        folder.join("ca.pem")
    }

    /// The admin token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Whether this is the admin token. The time taken does not depend on where they differ.
    pub fn accepts(&self, token: &str) -> bool {
        self.token.as_bytes().ct_eq(token.as_bytes()).into()
    }

    /// Tells this cluster from any other, and gives nothing away.
    pub fn cluster_id(&self) -> [u8; 16] {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.authority_pem.as_bytes());
        std::array::from_fn(|index| digest.as_ref()[index])
    }

    /// A new certificate from the authority for these hosts, and its key in PKCS #8. Both are DER.
    pub fn issue(&self, hosts: Vec<String>) -> Result<(Vec<u8>, Vec<u8>)> {
        let authority = KeyPair::try_from(&self.authority_key[..]).map_err(Error::damaged)?;
        sign(hosts, &Issuer::new(authority_params(), authority)).map_err(Error::invalid)
    }

    fn generate() -> Result<Self, rcgen::Error> {
        let authority = CertifiedIssuer::self_signed(authority_params(), KeyPair::generate()?)?;
        let (certificate, key) = sign(vec![SERVER_NAME.into()], &authority)?;
        Ok(Self {
            authority_pem: authority.pem(),
            authority_key: authority.key().serialize_der(),
            certificate,
            key,
            token: hex::encode(rand::random::<[u8; 32]>()),
            reset_key: rand::random(),
        })
    }
}

fn authority_params() -> CertificateParams {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Lough cluster authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority
}

fn sign(hosts: Vec<String>, authority: &Issuer<KeyPair>) -> Result<(Vec<u8>, Vec<u8>), rcgen::Error> {
    let (mut node, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
    node.distinguished_name.push(DnType::CommonName, "Lough node");
    node.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok((node.signed_by(&key, authority)?.der().to_vec(), key.serialize_der()))
}
