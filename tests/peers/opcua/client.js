// node client.js URL FOLDER MODE NAME...: prints the values of those nodes of urn:hall, as JSON.
import { MessageSecurityMode, OPCUACertificateManager, OPCUAClient, SecurityPolicy } from "node-opcua";

const [url, rootFolder, mode, ...names] = process.argv.slice(2);
const client = OPCUAClient.create({
  securityMode: MessageSecurityMode[mode],
  securityPolicy: mode === "None" ? SecurityPolicy.None : SecurityPolicy.Basic256Sha256,
  clientCertificateManager: new OPCUACertificateManager({ rootFolder, automaticallyAcceptUnknownCertificate: true }),
  connectionStrategy: { maxRetry: 0 },
});
const values = await client.withSessionAsync(url, async (session) => {
  const space = (await session.readNamespaceArray()).indexOf("urn:hall");
  return session.read(names.map((name) => ({ nodeId: `ns=${space};s=${name}` })));
});
console.log(JSON.stringify(values.map(({ value }) => value.value)));
process.exit();
