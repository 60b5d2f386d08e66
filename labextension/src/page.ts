import { Card } from "./card";

const saved = JSON.parse(document.getElementById("knok-data")?.textContent ?? "");
document.body.append(new Card(saved).node);
