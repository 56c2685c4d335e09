//! Detects a bucket's region from S3's error responses, whose headers `object_store` does not expose.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// An HTTP connector that records the region that the server redirects to.
#[derive(Clone, Debug, Default)]
pub(super) struct RegionWatch(Arc<OnceLock<String>>);

impl RegionWatch {
    pub fn region(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    fn read(&self, response: &HttpResponse) {
        let region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        // The region becomes part of a host name.
        let is_name = |region: &&str| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if let (301 | 307 | 400, Some(region)) = (response.status().as_u16(), region.filter(is_name)) {
            let _ = self.0.set(region.to_owned());
        }
    }
}

impl HttpConnector for RegionWatch {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Watched { client: ReqwestConnector::default().connect(options)?, watch: self.clone() }))
    }
}

#[derive(Debug)]
struct Watched {
    client: HttpClient,
    watch: RegionWatch,
}

impl HttpService for Watched {
    fn call<'this, 'call>(&'this self, request: HttpRequest) -> BoxFuture<'call, Result<HttpResponse, HttpError>>
    where
        'this: 'call,
        Self: 'call,
    {
        Box::pin(async move { self.client.execute(request).await.inspect(|response| self.watch.read(response)) })
    }
}
