// node server.js PORT FOLDER: a small server with tight limits.
import { AccessLevelFlag, MessageSecurityMode, OPCUACertificateManager, OPCUAServer } from "node-opcua";
import { SecurityPolicy, StatusCodes, standardUnits } from "node-opcua";

const [port, folder] = process.argv.slice(2);
const trust = (name) =>
  new OPCUACertificateManager({ rootFolder: `${folder}/${name}`, automaticallyAcceptUnknownCertificate: true });
const server = new OPCUAServer({
  host: "127.0.0.1",
  hostname: "127.0.0.1",
  port: Number(port),
  serverCertificateManager: trust("pki"),
  userCertificateManager: trust("users"),
  securityModes: [MessageSecurityMode.None, MessageSecurityMode.SignAndEncrypt],
  securityPolicies: ["None", "Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"].map(
    (name) => SecurityPolicy[name],
  ),
  userManager: { isValidUser: (name, password) => name === "ops" && password === "right" },
  serverCapabilities: { maxSessions: 3, operationLimits: { maxNodesPerRead: 10 } },
});
await server.initialize();

const space = server.engine.addressSpace;
const own = space.registerNamespace("urn:peer");
const hall = own.addFolder(space.rootFolder.objects, { browseName: "Hall" });
const racks = own.addFolder(hall, { browseName: "Racks" });

function add(name, dataType, value, { parent = hall, writable, ageS = 0, status = "Good", unit } = {}) {
  const access = AccessLevelFlag.CurrentRead | (writable ? AccessLevelFlag.CurrentWrite : 0);
  const options = { componentOf: parent, browseName: name, nodeId: `s=${name}`, dataType };
  Object.assign(options, { accessLevel: access, userAccessLevel: access });
  const range = { engineeringUnits: unit, engineeringUnitsRange: { low: 0, high: 100 } };
  const node = unit ? own.addAnalogDataItem({ ...options, ...range }) : own.addVariable(options);
  node.setValueFromSource({ dataType, value }, StatusCodes[status], new Date(Date.now() - ageS * 1000));
}

for (let n = 0; n < 25; n++) add(`rack${n}`, "Float", 20 + n, { parent: racks, unit: standardUnits.degree_celsius });
for (const type of ["Boolean", "Byte", "Int16", "UInt32", "Float", "Double"]) {
  add(type, type, type === "Boolean" ? false : 0, { writable: true, ageS: 86400 });
}
add("frozen", "Float", 21, { ageS: 86400 });
add("frozen_tenths", "Int16", 210, { ageS: 86400 });
add("alarm", "Boolean", false, { ageS: 86400 });
add("broken", "Float", 21, { status: "BadSensorFailure" });
add("doubtful", "Float", 21, { status: "UncertainLastUsableValue" });
add("label", "String", "21");

await server.start();
console.log("ready");
